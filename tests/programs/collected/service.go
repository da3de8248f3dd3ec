// Makes garbage without end, and with "leak" keeps some.
package main

import (
	"fmt"
	"os"
	"time"
)

var kept [][]byte
var recent [1000][]byte

func main() {
	fmt.Println("ready")
	for count := 1; ; count++ {
		session := make([]byte, 800)
		session[0] = 1
		recent[count%len(recent)] = session
		if os.Args[1] == "leak" && count%4 == 0 {
			kept = append(kept, session)
		}
		if count%500 == 0 {
			time.Sleep(20 * time.Millisecond)
		}
	}
}
