package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Shelf is all the places where backups may be.
type Shelf struct {
	// Project is nil if there is no cluster file, and NoProject then says so.
	Project   *project.Project
	NoProject error
	// At says where nodes are for now.
	At       map[string]string
	S3       S3Options
	Progress *cli.Progress
	// Reporting has List wait only briefly for a node that does not answer, and fail for it.
	Reporting bool
}

// Entry is a backup as its name describes it. Scripts rely on the JSON.
type Entry struct {
	Location  string    `json:"location"`
	ClusterID string    `json:"clusterID"`
	Time      time.Time `json:"time"`
	Node      string    `json:"node"`
	Size      int64     `json:"size"`
}

func entries(stored []backup.Stored, location func(name string) string) (list []Entry) {
	for _, s := range stored {
		list = append(list, Entry{location(s.Name()), s.ClusterID, s.Time, s.Node, s.Size})
	}
	return newestFirst(list)
}

func newestFirst(list []Entry) []Entry {
	slices.SortStableFunc(list, func(a, b Entry) int { return b.Time.Compare(a.Time) })
	return list
}

// List returns the backups below an s3:// URL, or with "" those on the etcd nodes and in the
// file's bucket, newest first. An error may come with some.
func (s Shelf) List(ctx context.Context, url string) ([]Entry, error) {
	if url != "" {
		return s.listBucket(ctx, url)
	}
	if s.Project == nil {
		return nil, s.NoProject
	}
	list, err := s.listNodes(ctx)
	if place := s.Project.Cluster.Backup.S3; ctx.Err() == nil && place.Bucket != "" {
		more, bucketErr := s.listBucket(ctx, s3Scheme+place.Bucket+"/"+place.Prefix)
		list, err = append(list, more...), errors.Join(err, bucketErr)
	}
	return newestFirst(list), err
}

// open returns a backup's bytes, and its location with nothing left to choose.
func (s Shelf) open(ctx context.Context, location string) (io.ReadCloser, string, error) {
	if IsBucket(location) {
		return s.openInBucket(ctx, location)
	}
	file, err := os.Open(location)
	if err == nil {
		return file, location, nil
	}
	node, name, _ := strings.Cut(location, ":")
	if _, named := backup.ParseName(name, 0); named {
		content, err := s.download(ctx, node, name)
		return content, location, err
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("there is no file %s; name a file, an s3:// URL, or a location from: osctl backup list", location)
	}
	return nil, "", err
}

func (s Shelf) router() (*reach.Router, error) {
	if s.Project == nil {
		return nil, s.NoProject
	}
	return reach.New(s.Project, s.At)
}

func (s Shelf) etcdNodes() []string {
	return slices.DeleteFunc(s.Project.Names(), func(name string) bool { return !s.Project.Cluster.Nodes[name].Roles.Has(config.RoleEtcd) })
}
