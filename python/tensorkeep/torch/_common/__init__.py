"""What all other folders here use: arrays, pushes, random generators and fingerprints."""
