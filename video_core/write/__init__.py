"""From a Video to a file, in segments that a stopped job finds again."""
