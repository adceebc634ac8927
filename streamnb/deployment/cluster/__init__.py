"""Any number of workers with one model, which is a pure function of a log of lessons."""
