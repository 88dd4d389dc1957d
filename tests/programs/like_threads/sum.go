package main

import "C"
import "runtime"

// SumInGo makes garbage, waits for another goroutine, and collects.
//
//export SumInGo
func SumInGo(count C.long) (sum C.long) {
	boxes := make(chan *C.long, 100)
	go func() {
		for value := C.long(0); value < count; value++ {
			box := value
			boxes <- &box
		}
		close(boxes)
	}()
	for box := range boxes {
		sum += *box
	}
	runtime.GC()
	return sum
}

func main() {}
