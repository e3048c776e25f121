"""What reading a checkpoint does on the device."""
