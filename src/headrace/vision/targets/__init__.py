"""What follows the pixels through the ops."""
