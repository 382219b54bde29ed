// Command mkimage assembles the root and the disk image. The Makefile runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/keelson-os/keelson/internal/image"
)

func main() {
	b := image.Build{Log: os.Stderr}
	flag.StringVar(&b.Version, "version", "", "the release, such as v1.2.3")
	flag.Int64Var(&b.Time, "time", 0, "the build time, in seconds since 1970")
	flag.StringVar(&b.Programs, "programs", "", "folder of the compiled programs")
	flag.StringVar(&b.Debian, "debian", "", "folder written by fetch-debian.sh")
	flag.StringVar(&b.GoRoot, "goroot", "", "Go's GOROOT, for its licence")
	flag.StringVar(&b.GoModules, "gomodcache", "", "Go's GOMODCACHE, for the modules' licences")
	flag.StringVar(&b.Work, "work", "", "folder for intermediate files")
	flag.StringVar(&b.Out, "out", "", "folder for the results")
	flag.StringVar(&b.SigningKey, "signing-key", "", "the builder's key (default keelson/signing-key in the user's config folder)")
	flag.StringVar(&b.KernelArgs, "kernel-args", "", "more kernel arguments, with spaces between")
	flag.StringVar(&b.KernelModules, "kernel-modules", "", "more of the kernel's modules for the root, with spaces between")
	flag.StringVar(&b.Extensions, "extensions", "", "OCI images to lay into the root: archives or references, with spaces between")
	release := flag.Bool("release", false, "build only the signed archive, the disk image and the packed root, named for the version")
	disk := flag.Bool("disk", false, "also pack the root and build the disk image")
	flag.Parse()

	var err error
	flag.VisitAll(func(f *flag.Flag) {
		if f.Value.String() == "" && !slices.Contains([]string{"signing-key", "kernel-args", "kernel-modules", "extensions"}, f.Name) {
			err = errors.Join(err, fmt.Errorf("-%s is missing: %s", f.Name, f.Usage))
		}
	})
	if err == nil && *release {
		err = b.Release()
	} else if err == nil {
		err = b.Run(*disk)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}
