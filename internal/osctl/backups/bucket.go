package backups

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/backup/s3"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const s3Scheme = "s3://"

// IsBucket reports whether a location is an s3:// URL.
func IsBucket(location string) bool { return strings.HasPrefix(location, s3Scheme) }

// S3Options come before the AWS_* variables, and those before the cluster's files.
type S3Options struct {
	Endpoint, Region, CAFile string
	PathStyle                *bool
}

// EnvCredentials returns those in the usual variables, which are zero if there are none.
func EnvCredentials() (credentials document.S3Credentials, sessionToken string, err error) {
	credentials = document.S3Credentials{AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY")}
	if (credentials.AccessKey == "") != (credentials.SecretKey == "") {
		err = errors.New("only one of $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY is set; set both")
	}
	return credentials, os.Getenv("AWS_SESSION_TOKEN"), err
}

func (s Shelf) place(url string) (config.S3, error) {
	var place config.S3
	if s.Project != nil {
		place = s.Project.Cluster.Backup.S3
	}
	place.Bucket, place.Prefix, _ = strings.Cut(strings.TrimPrefix(url, s3Scheme), "/")
	place.Prefix = strings.Trim(place.Prefix, "/")
	place.Endpoint = cmp.Or(s.S3.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), place.Endpoint)
	place.Region = cmp.Or(s.S3.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), place.Region)
	place.PathStyle = cmp.Or(s.S3.PathStyle, place.PathStyle)
	if !IsBucket(url) || place.Bucket == "" || config.ValidateBackup(config.Backup{S3: config.S3{Bucket: place.Bucket, Prefix: place.Prefix}}) != nil {
		return place, fmt.Errorf("%s is no place in a bucket; write one such as s3://backups/lab", url)
	}
	if config.ValidateBackup(config.Backup{S3: place}) != nil {
		return place, errors.New("the S3 endpoint, from --s3-endpoint or $AWS_ENDPOINT_URL, is not a URL such as https://s3.example.com")
	}
	return place, nil
}

func (s Shelf) access() (s3.Access, error) {
	keys, token, err := EnvCredentials()
	if err != nil {
		return s3.Access{}, err
	}
	if keys.AccessKey == "" && s.Project != nil {
		if stored, err := s.Project.Secrets(); err == nil {
			keys, token = stored.S3, ""
		}
	}
	if keys.AccessKey == "" {
		return s3.Access{}, errors.New("there are no credentials for the bucket; set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY")
	}
	access := s3.Access{AccessKey: keys.AccessKey, SecretKey: keys.SecretKey, SessionToken: token, Proxy: http.ProxyFromEnvironment}
	if file := cmp.Or(s.S3.CAFile, os.Getenv("AWS_CA_BUNDLE")); file != "" {
		ca, err := os.ReadFile(file)
		if err != nil || !x509.NewCertPool().AppendCertsFromPEM(ca) {
			return access, fmt.Errorf("%s is not a readable file of certificates in PEM; check --s3-ca and $AWS_CA_BUNDLE", file)
		}
		access.CAs = []string{string(ca)}
	}
	return access, nil
}

func (s Shelf) store(url string) (*s3.Store, error) {
	place, err := s.place(url)
	if err != nil {
		return nil, err
	}
	access, err := s.access()
	if err != nil {
		return nil, err
	}
	return s3.Open(place, access)
}

// listBucket also takes the URL of one cluster's folder.
func (s Shelf) listBucket(ctx context.Context, url string) ([]Entry, error) {
	list, err := s.listBelow(ctx, url, "")
	if parent, last := path.Split(strings.TrimRight(url, "/")); err == nil && len(list) == 0 && parent != s3Scheme {
		// A policy that allows the URL's own prefix allows this too, as the request is the same.
		return s.listBelow(ctx, parent, last)
	}
	return list, err
}

func (s Shelf) listBelow(ctx context.Context, url, clusterID string) ([]Entry, error) {
	store, err := s.store(url)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	stored, err := store.List(ctx, clusterID)
	return entries(stored, store.URL), err
}

// newestBelow never picks between clusters.
func (s Shelf) newestBelow(ctx context.Context, url string) (string, error) {
	list, err := s.listBucket(ctx, url)
	if err != nil {
		return "", err
	}
	newest := map[string]string{}
	for _, entry := range list {
		newest[entry.ClusterID] = cmp.Or(newest[entry.ClusterID], entry.Location)
	}
	switch len(newest) {
	case 0:
		return "", fmt.Errorf("there is no backup in %s; check the prefix, or give the whole URL of one", url)
	case 1:
		return list[0].Location, nil
	}
	return "", fmt.Errorf("%s holds backups of %d clusters; name one. The newest of each are:\n  %s", url, len(newest), strings.Join(slices.Sorted(maps.Values(newest)), "\n  "))
}

func (s Shelf) openInBucket(ctx context.Context, url string) (_ io.ReadCloser, location string, err error) {
	if location = url; !strings.HasSuffix(url, backup.Extension) {
		if location, err = s.newestBelow(ctx, url); err != nil {
			return nil, "", err
		}
	}
	store, err := s.store(location)
	if err != nil {
		return nil, "", err
	}
	body, err := store.Get(ctx, "")
	if err != nil {
		store.Close()
		return nil, "", err
	}
	return stream{body, func() { _ = body.Close(); store.Close() }}, location, nil
}

// stream is only read, so nothing is lost if closing it fails.
type stream struct {
	io.Reader
	close func()
}

func (s stream) Close() error {
	s.close()
	return nil
}
