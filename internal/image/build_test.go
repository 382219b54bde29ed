package image

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/boot"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestRootHashDependsOnContentAlone(t *testing.T) {
	pack := func(content string, umask int, modified time.Time) boot.Root {
		defer syscall.Umask(syscall.Umask(umask))
		dir := t.TempDir()
		files := tree{}
		files.file("/etc/file", []byte(strings.Repeat(content, 10_000)))
		files.link("/link", "etc/file")
		must(files.sync(filepath.Join(dir, "root")))
		if err := os.Chtimes(filepath.Join(dir, "root/etc/file"), modified, modified); err != nil {
			t.Fatal(err)
		}
		return must(packRoot(filepath.Join(dir, "root.erofs"), filepath.Join(dir, "root")))
	}
	first := pack("one", 0o022, time.Now())
	if again := pack("one", 0o077, time.Unix(1e9, 0)); again != first {
		t.Errorf("the same files gave %s and %s", first.Cmdline(), again.Cmdline())
	}
	if other := pack("two", 0o022, time.Now()); other.Hash == first.Hash {
		t.Error("other files gave the same hash")
	}
}

func TestRootThatOutgrowsItsSlotIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(tree{"root": {mode: 0o644, data: make([]byte, 2*mib)}}.sync(dir))
	wantError(t, fillPartition(nil, filepath.Join(dir, "root"), 0, mib), "has 2 MiB, and its partition only 1")
}

func TestStepRunsOnlyWhenNeeded(t *testing.T) {
	b := Build{Work: t.TempDir(), Log: io.Discard}
	output := filepath.Join(b.Work, "output")
	runs := func(input string, result error) (ran bool) {
		err := b.step("test", []string{input}, []string{output}, func() error {
			ran = true
			return errors.Join(os.WriteFile(output, nil, 0o644), result)
		})
		if !errors.Is(err, result) {
			t.Fatalf("got %v, want %v", err, result)
		}
		return ran
	}
	if !runs("a", nil) || runs("a", nil) || !runs("b", nil) {
		t.Error("a step must run for new inputs, and only for them")
	}
	if !runs("c", io.ErrShortWrite) || !runs("b", nil) {
		t.Error("what a failed step left must not pass for the earlier result")
	}
	if err := os.Remove(output); err != nil || !runs("b", nil) {
		t.Errorf("a missing output must be made again: %v", err)
	}
}

func TestVersionMustSuitABootEntry(t *testing.T) {
	for _, version := range []string{"", "1.2.3", "v1.2.3+4", "v1.2.3-a b", "v1.2.3-../x"} {
		wantError(t, Build{Version: version}.Run(false), "is not of the form v1.2.3")
	}
}

func TestModulesBringTheirDependencies(t *testing.T) {
	needs := map[string][]string{"nft_ct": {"nf_tables", "nf_conntrack"}, "nft_nat": {"nf_tables"}, "broken": {"gone"}}
	available := map[string]string{}
	for _, name := range []string{"nft_ct", "nft_nat", "nf_tables", "nf_conntrack", "ext4", "broken"} {
		available[name] = name
	}
	var taken []string
	take := func(file string) ([]string, error) {
		taken = append(taken, file)
		return needs[file], nil
	}
	if err := selectModules(available, []string{"nft_*", "nft_ct"}, take); err != nil {
		t.Fatal(err)
	}
	if slices.Sort(taken); !slices.Equal(taken, []string{"nf_conntrack", "nf_tables", "nft_ct", "nft_nat"}) {
		t.Errorf("took %v", taken)
	}
	wantError(t, selectModules(available, []string{"ext5"}, take), `no module "ext5"`)
	wantError(t, selectModules(available, []string{"broken"}, take), "module gone is needed")
}

func TestProgramsComeOnlyFromThePackages(t *testing.T) {
	dir := t.TempDir()
	files := tree{}
	files.file("/kmod.control", []byte("Package: kmod\nVersion: 30\n"))
	files.file("/kmod/bin/kmod", []byte("#!/bin/sh\n"))
	files.link("/kmod/sbin/modprobe", "/bin/kmod")
	files.link("/kmod/usr/bin/shell", "/bin/sh")
	files.link("/kmod/usr/bin/loop", "loop")
	files.copy("/kmod/usr/bin/dynamic", "/bin/true")
	must(files.sync(dir))
	packages := must(openDebian(dir))

	if got, want := must(packages.find("/usr/sbin/modprobe")), filepath.Join(dir, "kmod/bin/kmod"); got != want {
		t.Errorf("modprobe is %s, want %s", got, want)
	}
	for program, want := range map[string]string{
		"/usr/bin/shell":   "no package has /bin/sh",
		"/usr/bin/loop":    "no package has /usr/bin/loop",
		"/usr/bin/kmod":    "no interpreter",
		"/usr/bin/dynamic": "no package has " + libraryDir + "/libc.so.6",
	} {
		wantError(t, packages.addProgram(tree{}, program), want)
	}
}

func TestNoticesNameEveryWorkAndQuoteEachTextOnce(t *testing.T) {
	dir := t.TempDir()
	files := tree{}
	files.file("/example.com/!a@v1.0.0/LICENSE", []byte("the terms\n"))
	files.file("/example.com/b@v1.0.0/COPYING.txt", []byte("the terms"))
	files.file("/example.com/c@v1.0.0/license.go", []byte("package c"))
	must(files.sync(dir))
	licences := func(path string) ([]string, error) {
		return moduleLicences(dir, &debug.Module{Path: path, Version: "v1.0.0"})
	}

	text := string(must(renderNotices([]notice{{"A", must(licences("example.com/A"))}, {"B", must(licences("example.com/b"))}})))
	if strings.Count(text, "the terms") != 1 || !strings.Contains(text, "==== B\n\nCOPYING.txt: the same as LICENSE of A") {
		t.Errorf("the notices read:\n%s", text)
	}
	_, err := licences("example.com/c")
	wantError(t, err, "has no licence file")
}
