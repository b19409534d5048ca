"""What machine code and its Python callers agree on, beside the `CallFrame`."""

# Where an array's fields lie, as NumPy's C interface lays them out (`PyArrayObject_fields`).
HEADER = object.__basicsize__  # an object's type is the last word of its header
DATA, RANK, SHAPE, DTYPE, FLAGS = (HEADER + 8 * word for word in (0, 1, 2, 5, 6))

WORDS_PER_PART = 16  # two counters, on cache lines that no other part shares
FLAG_BYTES = 64  # before a direct kernel's scratch, to say that it is in use
