"""The thin part: what a script uses inside its equations. It imports nothing else of refrl."""
