"""What runs around every compiled call, in C++. It changes no result, and a run can do without."""
