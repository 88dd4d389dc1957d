// Checks with Porcupine that a history of reads and writes is linearisable.
//
// Usage: check HISTORY
//
// The history is a series of JSON objects, one for each operation. It exits with 1 if some key's history is not linearisable,
// and with 2 if it cannot tell.
package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// A SET only writes, a GET only reads, and a swap does both. A key without a value reads as "".
type operation struct {
	Key     string
	Written *string
	Read    *string
	Call    int64
	// It is missing for a write that may or may not have been done.
	Return *int64
}

var register = porcupine.Model{
	Init: func() interface{} { return "" },
	Step: func(state, input, _ interface{}) (bool, interface{}) {
		op := input.(operation)
		isLegal := op.Read == nil || *op.Read == state
		if op.Written != nil {
			state = *op.Written
		}
		return isLegal, state
	},
}

func giveUp(cause interface{}) {
	fmt.Println(cause)
	os.Exit(2)
}

func read(path string) (operations []operation) {
	file, err := os.Open(path)
	if err != nil {
		giveUp(err)
	}
	for decoder := json.NewDecoder(file); decoder.More(); {
		var op operation
		if err := decoder.Decode(&op); err != nil {
			giveUp(err)
		}
		operations = append(operations, op)
	}
	return operations
}

func main() {
	operations := read(os.Args[1])
	seen := map[string]bool{}
	for _, op := range operations {
		if op.Read != nil {
			seen[*op.Read] = true
		}
	}
	histories := map[string][]porcupine.Operation{}
	for _, op := range operations {
		end := int64(math.MaxInt64)
		if op.Return != nil {
			end = *op.Return
		} else if !seen[*op.Written] {
			// No value is written twice, so this one may as well not have been done. Keeping it would double the search.
			continue
		}
		histories[op.Key] = append(histories[op.Key], porcupine.Operation{Input: op, Call: op.Call, Return: end})
	}
	for key, history := range histories {
		switch porcupine.CheckOperationsTimeout(register, history, time.Minute) {
		case porcupine.Illegal:
			fmt.Printf("the history of %s is not linearisable\n", key)
			os.Exit(1)
		case porcupine.Unknown:
			giveUp("the history of " + key + " took too long to check")
		}
	}
	fmt.Printf("%d operations on %d keys are linearisable\n", len(operations), len(histories))
}
