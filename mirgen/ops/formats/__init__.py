"""Weight formats. Each is a class here and a type in `templates/linear/formats.cuh`."""
