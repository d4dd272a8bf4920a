"""Where copies are kept. One folder per system; `base` has the contract."""
