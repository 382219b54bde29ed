package pcap

import (
	"math"
	"slices"

	"golang.org/x/net/bpf"
)

// Linux adds the place of a header to an offset that starts at one of these.
const (
	networkHeader = 0xfff00000
	linkHeader    = 0xffe00000
)

// A test writes the code that goes on at yes or at no, and returns where that begins.
type test func(p *program, yes, no label) label

// A label counts the instructions from one to the end.
type label int

// program is written from its end, as BPF jumps only forwards.
type program struct{ reversed []bpf.Instruction }

func assemble(t test) []bpf.Instruction {
	p := &program{}
	no := p.emit(bpf.RetConstant{})
	yes := p.emit(bpf.RetConstant{Val: math.MaxInt32})
	t(p, yes, no)
	slices.Reverse(p.reversed)
	return p.reversed
}

func (p *program) emit(code ...bpf.Instruction) label {
	for _, instruction := range slices.Backward(code) {
		p.reversed = append(p.reversed, instruction)
	}
	return label(len(p.reversed))
}

// skip is how far an instruction that is written now has to jump.
func (p *program) skip(to label) int { return len(p.reversed) - int(to) }

// near returns a way to a label that a conditional jump can reach, even after one more instruction.
func (p *program) near(to label) label {
	if p.skip(to) < math.MaxUint8 {
		return to
	}
	return p.emit(bpf.Jump{Skip: uint32(p.skip(to))})
}

// A value is the code that loads it.
type value []bpf.Instruction

func at(header, offset uint32, size int) value {
	return value{bpf.LoadAbsolute{Off: header + offset, Size: size}}
}

// afterIPv4 is a field of the header that follows IPv4's.
func afterIPv4(offset uint32, size int) value {
	return value{bpf.LoadMemShift{Off: networkHeader}, bpf.LoadIndirect{Off: networkHeader + offset, Size: size}}
}

func (v value) masked(mask uint32) value {
	return append(slices.Clip(v), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask})
}

func (v value) is(want uint32) test { return v.compare(bpf.JumpEqual, want) }

func (v value) compare(how bpf.JumpTest, with uint32) test {
	return func(p *program, yes, no label) label {
		yes, no = p.near(yes), p.near(no)
		p.emit(bpf.JumpIf{Cond: how, Val: with, SkipTrue: uint8(p.skip(yes)), SkipFalse: uint8(p.skip(no))})
		return p.emit(v...)
	}
}

func all(tests ...test) test {
	return func(p *program, yes, no label) label {
		for _, t := range slices.Backward(tests) {
			yes = t(p, yes, no)
		}
		return yes
	}
}

func either(tests ...test) test {
	return func(p *program, yes, no label) label {
		for _, t := range slices.Backward(tests) {
			no = t(p, yes, no)
		}
		return no
	}
}

func not(t test) test {
	return func(p *program, yes, no label) label { return t(p, no, yes) }
}
