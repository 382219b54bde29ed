package pcap

import (
	"encoding/binary"
	"time"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

const (
	// magic says that times are in nanoseconds.
	magic = 0xa1b23c4d
	// version is 2.4.
	version = 4<<16 | 2
)

// Header returns the start of a file, given a capture's first message.
func Header(first *inspectv1.CaptureResponse) []byte {
	return appendWords(nil, magic, version, 0, 0, first.GetSnapLength(), first.GetLinkType())
}

// Records returns the packets as they follow the header.
func Records(packets []*inspectv1.Packet) (data []byte) {
	for _, p := range packets {
		when := time.Unix(0, p.GetTime())
		data = append(appendWords(data, uint32(when.Unix()), uint32(when.Nanosecond()), uint32(len(p.GetData())), p.GetLength()), p.GetData()...)
	}
	return data
}

func appendWords(data []byte, words ...uint32) []byte {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint32(data, word)
	}
	return data
}
