"""`env.batched`: one simulator steps every copy, and nothing here loops over them."""
