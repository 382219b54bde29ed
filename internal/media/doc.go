// Package media makes stamped copies of the images that the build made. It needs
// no root and runs no other program.
package media
