// A library whose Go code starts a child, which passes none of libc's functions.
package main

import "C"
import "os/exec"

//export RunChild
func RunChild() bool {
	return exec.Command("true").Run() == nil
}

func main() {}
