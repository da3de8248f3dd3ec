// Follows the protocol of target.h.
package main

import "os"

func main() {
	line := make([]byte, 1)
	for _, word := range []string{"ready\n", "done\n"} {
		os.Stdout.WriteString(word)
		os.Stdin.Read(line)
	}
}
