"""Reading, finding and changing the files below one directory."""
