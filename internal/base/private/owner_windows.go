package private

import "io/fs"

// controlledByOthers relies on Windows giving each user private profile and
// temporary directories. It does not read access control lists.
func controlledByOthers(fs.FileInfo, bool) string { return "" }
