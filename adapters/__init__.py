"""Does shots: simulators, recorded data and real machines behind one protocol. The submodules are private."""
