import os

# Test processes run side by side; tests of threading set their own count.
os.environ.setdefault("OMP_NUM_THREADS", "1")
