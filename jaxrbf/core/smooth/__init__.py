solve = padded_size = None
