"""The databases that tables are read from. One folder per system; `base` has the contract."""
