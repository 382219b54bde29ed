package project

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// ImageSource turns a value of the file's image field into a reference, or into
// a path that does not depend on the working folder.
func (p *Project) ImageSource(image string) string {
	if image == "" || filepath.IsAbs(image) {
		return image
	}
	path, err := filepath.Abs(filepath.Join(p.Dir(), image))
	info, statErr := os.Stat(path)
	if err == nil && (statErr == nil && !info.IsDir() || strings.HasPrefix(image, ".") || strings.HasSuffix(image, ".tar")) {
		return path
	}
	return image
}

// ImageField is the reverse of ImageSource, for a file.
func (p *Project) ImageField(file string) (string, error) {
	if filepath.IsAbs(file) {
		return file, nil
	}
	dir, err := filepath.Abs(p.Dir())
	if err != nil {
		return "", err
	}
	if file, err = filepath.Abs(file); err != nil {
		return "", err
	}
	if file, err = filepath.Rel(dir, file); err == nil && !strings.HasPrefix(file, ".") {
		file = "./" + file
	}
	return filepath.ToSlash(file), err
}

// SetImage writes the image field, and keeps the file's comments. p.Cluster stays as it was read.
func (p *Project) SetImage(image string) error {
	text, err := os.ReadFile(p.File)
	if err == nil {
		text, err = config.SetImage(text, image)
	}
	if err != nil {
		return err
	}
	return p.save(text)
}
