// Follows the protocol of target.h.
package main

import "os"

var kept []byte

//go:noinline
func fill() {
	kept = make([]byte, 1<<20)
	for at := 0; at < len(kept); at += 4096 {
		kept[at] = 1
	}
}

func main() {
	line := make([]byte, 1)
	os.Stdout.WriteString("ready\n")
	os.Stdin.Read(line)
	fill()
	os.Stdout.WriteString("done\n")
	os.Stdin.Read(line)
}
