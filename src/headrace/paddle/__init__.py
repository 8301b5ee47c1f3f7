"""What needs PaddlePaddle."""
