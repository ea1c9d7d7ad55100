"""`Job` and its loops: the explicit interface, in which the master hands out the minibatches."""
