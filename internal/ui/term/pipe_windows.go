package term

import "io"

// readerGone leaves it to the next write to find a closed pipe.
func readerGone(io.Writer) bool { return false }
