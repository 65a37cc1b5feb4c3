"""Text encoders and their fine-tuning."""
