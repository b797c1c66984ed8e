"""What a job does in the trainer process: deciding, training, recording and exporting."""
