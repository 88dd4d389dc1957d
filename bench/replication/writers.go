// Measures acknowledged writes a second, alike for etcd and for concord-leveldb in either of its protocols.
//
// Usage: writers etcd|native|redis ADDRESS WRITERS SECONDS
//
// Each writer puts a value under a random key, waits for the acknowledgement, and starts again. Any error ends the run.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
)

const (
	keys   = 100_000
	warmUp = time.Second
	// gRPC and Concord's native protocol both carry many requests on one connection. Redis's needs one for each writer.
	writersPerConnection = 64
)

var value = strings.Repeat("v", 100)

type put func(key string) error

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}

func etcdWriters(address string, count int) (writers []put) {
	for len(writers) < count {
		client := must(etcd.New(etcd.Config{Endpoints: []string{address}}))
		for range min(writersPerConnection, count-len(writers)) {
			writers = append(writers, func(key string) error {
				_, err := client.Put(context.Background(), key, value)
				return err
			})
		}
	}
	return writers
}

// As in gRPC's client, one goroutine sends all that is ready on a connection, and another hands out the replies.
func nativeWriters(address string, count int) (writers []put) {
	for len(writers) < count {
		connection := must(net.Dial("tcp", address))
		requests := make(chan []byte, writersPerConnection)
		replies := make([]chan string, min(writersPerConnection, count-len(writers)))
		for id := range replies {
			replies[id] = make(chan string, 1)
			writers = append(writers, func(key string) error {
				request := binary.LittleEndian.AppendUint32([]byte{0xC0, 1, 0, 0}, uint32(5+len(key)+len(value)))
				request = append(binary.LittleEndian.AppendUint64(request, uint64(id)), 'P')
				requests <- append(binary.LittleEndian.AppendUint32(request, uint32(len(key))), key+value...)
				if reply := <-replies[id]; reply != "\x01D" {
					return fmt.Errorf("the status and the reply are %q", reply)
				}
				return nil
			})
		}
		go func() {
			for ready := range requests {
				for len(requests) > 0 {
					ready = append(ready, <-requests...)
				}
				must(connection.Write(ready))
			}
		}()
		go func() {
			input, header := bufio.NewReader(connection), make([]byte, 32)
			for {
				must(io.ReadFull(input, header))
				payload := make([]byte, binary.LittleEndian.Uint32(header[4:]))
				must(io.ReadFull(input, payload))
				replies[binary.LittleEndian.Uint64(header[8:])] <- string(header[2:3]) + string(payload)
			}
		}()
	}
	return writers
}

func redisWriters(address string, count int) (writers []put) {
	for range count {
		connection := must(net.Dial("tcp", address))
		replies := bufio.NewReader(connection)
		writers = append(writers, func(key string) error {
			must(fmt.Fprintf(connection, "*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", len(key), key, len(value), value))
			if reply := must(replies.ReadString('\n')); reply != "+OK\r\n" {
				return fmt.Errorf("the reply is %q", reply)
			}
			return nil
		})
	}
	return writers
}

func main() {
	kinds := map[string]func(string, int) []put{"etcd": etcdWriters, "native": nativeWriters, "redis": redisWriters}
	if len(os.Args) != 5 || kinds[os.Args[1]] == nil {
		log.Fatal("usage: writers etcd|native|redis ADDRESS WRITERS SECONDS")
	}
	var acknowledged atomic.Int64
	for _, write := range kinds[os.Args[1]](os.Args[2], must(strconv.Atoi(os.Args[3]))) {
		go func() {
			for {
				must(0, write(fmt.Sprintf("key-%012d", rand.Intn(keys))))
				acknowledged.Add(1)
			}
		}()
	}
	time.Sleep(warmUp)
	before, start := acknowledged.Load(), time.Now()
	time.Sleep(time.Duration(must(strconv.Atoi(os.Args[4]))) * time.Second)
	fmt.Printf("%.0f\n", float64(acknowledged.Load()-before)/time.Since(start).Seconds())
}
