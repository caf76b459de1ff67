// Command whdev sends a cluster's webhook calls to your machine, and explains each one.
package main

import (
	"os"

	"github.com/whdev/whdev/internal/cli"
)

// release is set by the linker in a release build, and never changes.
var release string

func main() { os.Exit(cli.Main(release)) }
