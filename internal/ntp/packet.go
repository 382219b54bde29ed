package ntp

import (
	"encoding/binary"
	"time"
)

const (
	version    = 4
	modeClient = 3
	modeServer = 4
	// leapUnknown is the leap indicator of a server that does not know the time.
	leapUnknown = 3
	maxStratum  = 15
	// maxPacket leaves room for extensions, which are ignored.
	maxPacket = 1024
	// unixEpoch is the start of 1970, in seconds since 1900.
	unixEpoch = 2_208_988_800
)

// packet is the header, as it lies on the wire.
type packet struct {
	// Flags are the leap indicator, the version and the mode, in 2, 3 and 3 bits.
	Flags, Stratum            uint8
	Poll, Precision           int8
	RootDelay, RootDispersion span
	ReferenceID               [4]byte

	Reference, Origin, Received, Sent timestamp
}

func (p packet) leap() uint8    { return p.Flags >> 6 }
func (p packet) version() uint8 { return p.Flags >> 3 & 7 }
func (p packet) mode() uint8    { return p.Flags & 7 }

func decode(data []byte) (p packet, whole bool) {
	_, err := binary.Decode(data, binary.BigEndian, &p)
	return p, err == nil
}

func (p packet) encode() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, p) // It fails only for a type with no fixed size.
	return data
}

// span is seconds, with 16 bits of fraction.
type span uint32

func (s span) duration() time.Duration { return time.Duration(s) * time.Second >> 16 }

// timestamp is seconds since 1900, with 32 bits of fraction. It wraps every 136
// years, first in 2036.
type timestamp uint64

func stamp(t time.Time) timestamp {
	return timestamp(t.Unix()+unixEpoch)<<32 | timestamp(t.Nanosecond())<<32/timestamp(time.Second)
}

// near returns the one meaning of s that is within 68 years of era.
func (s timestamp) near(era time.Time) time.Time {
	ahead := int32(uint32(s>>32) - uint32(stamp(era)>>32))
	return time.Unix(era.Unix()+int64(ahead), int64(uint32(s))*int64(time.Second)>>32).UTC()
}
