package harness

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	bucket   = "backups"
	s3Region = "us-east-1"
	gateway  = "10.5.0.1"
	// s3OnGateway is where the nodes find the store.
	s3OnGateway = gateway + ":9000"
	s3Startup   = 2 * time.Minute
)

// S3 is a real S3 server with one bucket, which outlives the clusters that use it.
// It has a private CA, and checks every request's signature.
type S3 struct {
	t     T
	ca    string
	env   []string
	relay relay
	// direct passes by the relay, and so by its faults.
	direct *minio.Client
}

// StartS3 returns once the bucket takes objects. It needs root.
func StartS3(t T) *S3 {
	t.Helper()
	accessKey, secretKey := rand.Text(), rand.Text()
	server := startSeaweedFS(t, accessKey, secretKey)
	certificate, key := SelfSigned(t, "127.0.0.1", gateway)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	must(t, err)
	bundle := filepath.Join(tempDir(t), "ca.pem")
	must(t, os.WriteFile(bundle, []byte(certificate), 0o600))
	loopback, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)

	s := &S3{t: t, ca: certificate, relay: relay{tls: &tls.Config{Certificates: []tls.Certificate{pair}}, dial: server.dial}}
	s.relay.serve(t.Context(), loopback)
	s.env = []string{
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_REGION=" + s3Region,
		"AWS_ENDPOINT_URL=https://" + loopback.Addr().String(), "AWS_CA_BUNDLE=" + bundle,
	}
	s.direct, err = minio.New("127.0.0.1:"+seaweedPort, &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: s3Region, MaxRetries: 1,
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return server.dial(ctx) }},
	})
	must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), s3Startup)
	defer cancel()
	for s.direct.MakeBucket(ctx, bucket, minio.MakeBucketOptions{}) != nil && ctx.Err() == nil {
		time.Sleep(250 * time.Millisecond)
	}
	// The first write waits for the server's storage, which is the last part to start.
	for err = s.put(ctx, "started", []byte("yes")); err != nil && ctx.Err() == nil; err = s.put(ctx, "started", []byte("yes")) {
		time.Sleep(250 * time.Millisecond)
	}
	must(t, err)
	return s
}

// Attach lets the nodes of a cluster in namespaces reach the store, and gives its osctl the AWS_* variables.
func (s *S3) Attach(c *Cluster) {
	c.t.Helper()
	s.relay.serve(c.t.Context(), c.listenOnGateway(s3OnGateway))
	c.Env = append(c.Env, s.env...)
}

// BackUp is Attach, and has the cluster's files name a prefix of the bucket as the place for backups. It applies nothing.
func (s *S3) BackUp(c *Cluster, prefix string) {
	c.t.Helper()
	s.Attach(c)
	c.Edit(func(file *config.Cluster) {
		file.Backup.S3 = config.S3{Endpoint: "https://" + s3OnGateway, Region: s3Region, Bucket: bucket, Prefix: prefix, PathStyle: new(true), CA: s.ca}
	})
	c.Osctl("backup", "credentials")
}

// SetFault holds for the nodes and for osctl.
func (s *S3) SetFault(fault Fault) { s.relay.fault.Store(int32(fault)) }

// URL returns a key or a prefix as osctl takes it.
func (s *S3) URL(key string) string { return "s3://" + path.Join(bucket, key) }

// Put stores an object.
func (s *S3) Put(key string, content []byte) error { return s.put(s.t.Context(), key, content) }

func (s *S3) put(ctx context.Context, key string, content []byte) error {
	_, err := s.direct.PutObject(ctx, bucket, key, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	return err
}

// Stat fails if the bucket has no such object.
func (s *S3) Stat(key string) error {
	_, err := s.direct.StatObject(s.t.Context(), bucket, key, minio.StatObjectOptions{})
	return err
}

// Keys lists the objects whose keys begin with prefix, in order.
func (s *S3) Keys(prefix string) (keys []string, err error) {
	for object := range s.direct.ListObjectsIter(s.t.Context(), bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		keys = append(keys, object.Key)
	}
	return keys, nil
}
