"""Image models: a pretrained encoder, LeNet, and the semi-supervised trainers for both."""
