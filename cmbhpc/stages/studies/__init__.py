"""The studies of `cmbhpc analyse`. Each takes the inputs and a pool, and gives its JSON."""
