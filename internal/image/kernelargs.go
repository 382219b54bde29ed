package image

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/boot"
)

// maxKernelArgs leaves our own arguments room. The kernel cuts the line at 2,048 bytes.
const maxKernelArgs = 1500

var (
	kernelArg = regexp.MustCompile(`(?:[^\s"]|"[^"]*")+`)
	// kernelArgForm is NAME, NAME=VALUE or NAME="VALUE WITH SPACES", in ASCII.
	kernelArgForm = regexp.MustCompile(`^\w[-\w.]*(=([!#-~]*|"[ !#-~]*"))?$`)
)

// reservedArgs are patterns of names, with "_" for "-" as the kernel reads them.
var reservedArgs = []struct{ patterns, why string }{
	{"keelson.* dm_verity.* dm_mod.create root rootfstype rootflags rw", "init finds the root and checks it with dm-verity"},
	{"init rdinit initrd initrdmem noinitrd KEELSON_*", "it changes how init starts"},
	{"nomodule cgroup_disable", "the node needs what it turns off"},
	{"panic oops", "a broken kernel has to restart, or an upgrade could not fall back"},
}

func splitKernelArgs(text string) []string { return kernelArg.FindAllString(text, -1) }

// checkKernelArgs refuses what would keep an image from booting, from checking its root or from falling back.
func checkKernelArgs(text string) error {
	if strings.Count(text, `"`)%2 != 0 {
		return errors.New(`KERNEL_ARGS has a " that is never closed; close or remove it`)
	}
	args := splitKernelArgs(text)
	if size := len(strings.Join(args, " ")); size > maxKernelArgs {
		return fmt.Errorf("KERNEL_ARGS has %d characters, and the kernel has room for %d; shorten it", size, maxKernelArgs)
	}
	var errs []error
	for _, arg := range args {
		if why := objection(arg); why != "" {
			errs = append(errs, fmt.Errorf("KERNEL_ARGS cannot have %q, as %s; remove it", arg, why))
		}
	}
	return errors.Join(errs...)
}

func objection(arg string) string {
	if !kernelArgForm.MatchString(arg) {
		return `it is not NAME, NAME=VALUE or NAME="VALUE" in ASCII`
	}
	name, value, _ := strings.Cut(strings.ReplaceAll(arg, "-", "_"), "=")
	for _, reserved := range reservedArgs {
		for pattern := range strings.FieldsSeq(reserved.patterns) {
			if matches, _ := path.Match(pattern, name); matches { // The patterns are well formed.
				return reserved.why
			}
		}
	}
	for item := range strings.SplitSeq(strings.Trim(value, `"`), ",") {
		switch {
		case name == "module_blacklist" && slices.Contains(boot.BaseModules, item):
			return "init needs " + item + " to open the root"
		case name == "efi" && item == "noruntime", name == "noefi":
			return "the node reads from the firmware which entry it booted"
		}
	}
	return ""
}
