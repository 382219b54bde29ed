// Package s3 keeps backups in an S3-compatible store. It uses only the
// credentials that it is given, and never asks a metadata service for others.
package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	amazon = "https://s3.amazonaws.com"
	// partSize is the memory that an upload takes, and what a retry repeats.
	partSize = 16 << 20
	// attempts is for each request.
	attempts = 4
	// Silence is how long the store may go without taking or sending a byte.
	Silence = 30 * time.Second
)

// Access is how to get at a store.
type Access struct {
	AccessKey, SecretKey, SessionToken string
	// CAs are trusted beside the system's, and the place's own.
	CAs   []string
	Proxy func(*http.Request) (*url.URL, error)
	// Silence replaces the constant, if it is not zero.
	Silence time.Duration
}

// Store is one prefix of one bucket.
type Store struct {
	client         *minio.Client
	transport      *http.Transport
	bucket, prefix string
}

// Open makes no connection yet.
func Open(place config.S3, access Access) (*Store, error) {
	endpoint, err := url.Parse(cmp.Or(place.Endpoint, amazon))
	if err != nil {
		return nil, errors.New("the S3 endpoint is not a URL")
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(place.CA + "\n" + strings.Join(access.CAs, "\n")))
	options := &minio.Options{
		Creds:  credentials.NewStaticV4(access.AccessKey, access.SecretKey, access.SessionToken),
		Secure: endpoint.Scheme == "https", Region: place.Region, MaxRetries: attempts,
	}
	if place.PathStyle != nil {
		options.BucketLookup = map[bool]minio.BucketLookupType{true: minio.BucketLookupPath, false: minio.BucketLookupDNS}[*place.PathStyle]
	}
	s := &Store{bucket: place.Bucket, prefix: strings.Trim(place.Prefix, "/"), transport: &http.Transport{
		Proxy:              access.Proxy,
		DialContext:        dialer(cmp.Or(access.Silence, Silence)),
		TLSClientConfig:    &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots},
		DisableCompression: true,
	}}
	options.Transport = s.transport
	if s.client, err = minio.New(endpoint.Host, options); err != nil {
		return nil, fmt.Errorf("the S3 endpoint cannot be used: %w", err)
	}
	return s, nil
}

// Close drops the connections.
func (s *Store) Close() { s.transport.CloseIdleConnections() }

// URL returns where a name below the prefix is.
func (s *Store) URL(name string) string { return "s3://" + path.Join(s.bucket, s.prefix, name) }

// Put stores a backup, whole or not at all. Its size is -1 if it is not known.
func (s *Store) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	_, err := s.client.PutObject(ctx, s.bucket, path.Join(s.prefix, name), content, size, minio.PutObjectOptions{
		ContentType: "application/octet-stream", PartSize: partSize, NumThreads: 1, SendContentMd5: true,
	})
	return s.explain(err)
}

// Get opens a name below the prefix, or with "" the prefix itself.
func (s *Store) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, path.Join(s.prefix, name), minio.GetObjectOptions{})
	if err != nil {
		return nil, s.explain(err)
	}
	return download{body, s}, nil
}

type download struct {
	io.ReadCloser
	store *Store
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != io.EOF { //nolint:errorlint // Only this very value is the end of the data.
		err = d.store.explain(err)
	}
	return n, err
}

// List returns the backups of one cluster, or with "" of all that are filed below the prefix.
func (s *Store) List(ctx context.Context, clusterID string) (found []backup.Stored, err error) {
	folder := func(name string) string { return strings.TrimPrefix(name+"/", "/") }
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: folder(path.Join(s.prefix, clusterID)), Recursive: true}) {
		if object.Err != nil {
			return nil, s.explain(object.Err)
		}
		if stored, ok := backup.ParseName(strings.TrimPrefix(object.Key, folder(s.prefix)), object.Size); ok {
			found = append(found, stored)
		}
	}
	return found, context.Cause(ctx)
}

// Remove deletes a backup.
func (s *Store) Remove(ctx context.Context, name string) error {
	return s.explain(s.client.RemoveObject(ctx, s.bucket, path.Join(s.prefix, name), minio.RemoveObjectOptions{}))
}

func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	host := s.client.EndpointURL().Host
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of %s is not trusted for that name; give its CA in backup.s3.ca, or to osctl in $AWS_CA_BUNDLE", host)
	}
	switch answer, answered := errors.AsType[minio.ErrorResponse](err); {
	case answer.Code == minio.NoSuchBucket:
		return fmt.Errorf("%s has no bucket %s; create it, or check the name", host, s.bucket)
	case answer.Code == minio.NoSuchKey:
		return fmt.Errorf("there is no such backup in %s; see which there are with: osctl backup list", s.URL(""))
	case answer.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s refuses access to %s (%s); check the credentials and the bucket's policy", host, s.bucket, answer.Code)
	case answered:
		return fmt.Errorf("%s answers %d: %s", host, answer.StatusCode, answer.Message)
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("no answer from %s (%w); check that the store is up, and its endpoint", host, network.Err)
	}
	return fmt.Errorf("the transfer with %s failed: %w", host, err)
}
