"""Compositions of torchvision, timm and Paddle transforms, run on the native path."""
