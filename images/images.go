// Package images holds the lists and files that say what goes in the image.
package images

import "embed"

// Root holds, under "root", files that are copied to the root as they are.
//
//go:embed root
var Root embed.FS

// Programs lists the paths of Debian's programs in the root.
//
//go:embed programs.txt
var Programs string

// Modules lists the kernel modules that only the root has.
//
//go:embed modules.txt
var Modules string

// BootModules lists the kernel modules that the initramfs has too.
//
//go:embed boot-modules.txt
var BootModules string
