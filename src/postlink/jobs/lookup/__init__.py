"""What is at an address. The rows come from `Binary.lookup`."""
