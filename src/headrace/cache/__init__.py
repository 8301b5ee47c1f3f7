"""What is kept to make later epochs quicker: `.cache`, and notes such as the JPEG index."""
