"""DAM-VSR's three trainings. Only the command line imports them."""
