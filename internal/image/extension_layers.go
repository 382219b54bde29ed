package image

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// maxUnpacked keeps a mistaken image from filling the memory. The root's
// compression would not bring more than this into a slot.
const maxUnpacked = 4 * slotSize

// flatten returns the files that a container of the image would see. Owners,
// times, attributes and the setuid bits are dropped.
func flatten(image v1.Image) (tree, error) {
	if err := checkLayers(image); err != nil {
		return nil, err
	}
	stream := mutate.Extract(image)
	defer func() { _ = stream.Close() }()
	files, hardLinks := tree{}, map[string]string{}
	err := eachEntry(stream, func(name string, header *tar.Header, content io.Reader) error {
		switch header.Typeflag {
		case tar.TypeDir:
			files.dir(name)
		case tar.TypeSymlink:
			files.link(name, header.Linkname)
		case tar.TypeLink:
			hardLinks[name] = path.Join("/", header.Linkname)[1:]
		case tar.TypeReg, tar.TypeGNUSparse:
			data := make([]byte, header.Size)
			if _, err := io.ReadFull(content, data); err != nil {
				return damaged(err)
			}
			files.add(name, entry{mode: fs.FileMode(header.Mode)&0o755 | 0o600, data: data})
		default:
			return fmt.Errorf("/%s is a device or a pipe, which the root cannot hold; take it out", name)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for name, target := range hardLinks {
		file, ok := files[target]
		if !ok || file.mode.IsDir() {
			return nil, fmt.Errorf("/%s is a hard link to /%s, which the image lacks; build it in one layer", name, target)
		}
		files.add(name, file)
	}
	if len(files) == 0 {
		return nil, errors.New("the image holds no files")
	}
	return files, nil
}

func eachEntry(archive io.Reader, visit func(name string, header *tar.Header, content io.Reader) error) error {
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return damaged(err)
		}
		if name := strings.TrimPrefix(path.Clean(header.Name), "/"); name != "" && name != "." && header.Typeflag != tar.TypeXGlobalHeader {
			if err := visit(name, header, reader); err != nil {
				return err
			}
		}
	}
}

// checkLayers refuses what mutate.Extract would drop or get wrong without a word.
func checkLayers(image v1.Image) error {
	config, configErr := image.ConfigFile()
	layers, layersErr := image.Layers()
	if err := errors.Join(configErr, layersErr); err != nil {
		return damaged(err)
	}
	if p := config.Platform(); p != nil && p.Architecture != "" && !p.Satisfies(nodePlatform) {
		return fmt.Errorf("the image is for %s; build it for %s", p, nodePlatform)
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return errors.New("this is not a container image; an extension is built like one, FROM scratch")
	}
	check := layerCheck{linked: map[string]bool{}}
	for i, layer := range layers {
		if err := check.layer(layer, config.RootFS.DiffIDs[i]); err != nil {
			return err
		}
	}
	return nil
}

type layerCheck struct {
	size int64
	// linked are the targets of hard links, and links the symbolic links of this layer.
	linked, links map[string]bool
}

func (c *layerCheck) layer(layer v1.Layer, want v1.Hash) error {
	stream, err := layer.Uncompressed()
	if err != nil {
		return damaged(err)
	}
	defer func() { _ = stream.Close() }()
	hash := sha256.New()
	c.links = map[string]bool{}
	if err := eachEntry(io.TeeReader(stream, hash), c.entry); err != nil {
		return err
	}
	if _, err := io.Copy(hash, stream); err != nil {
		return damaged(err)
	}
	if hex.EncodeToString(hash.Sum(nil)) != want.Hex {
		return damaged(errors.New("a layer does not match its digest"))
	}
	return nil
}

func (c *layerCheck) entry(name string, header *tar.Header, _ io.Reader) error {
	if c.size += min(header.Size, maxUnpacked+1); c.size > maxUnpacked {
		return fmt.Errorf("its layers hold more than %d MiB, and a slot only %d; take something out", maxUnpacked/mib, slotSize/mib)
	}
	if escapes(".", name) {
		return fmt.Errorf("the path %s leads out of the root; correct it", name)
	}
	if c.linked[name] {
		return fmt.Errorf("/%s is replaced after a hard link was made to it; build the image in one layer", name)
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if c.links[dir] {
			return fmt.Errorf("/%s would be written through the link /%s; put it where that leads", name, dir)
		}
	}
	from := name
	switch header.Typeflag {
	case tar.TypeSymlink:
		c.links[name] = true
	case tar.TypeLink:
		from, c.linked[follow(".", header.Linkname)] = ".", true
	default:
		return nil
	}
	if header.Linkname == "" || escapes(from, header.Linkname) {
		return fmt.Errorf("the link /%s, to %s, leads out of the root; correct it", name, header.Linkname)
	}
	return nil
}
