// Command proxy is an HTTP proxy that asks for a password, and is itself the
// registry behind every tunnel. Its one image holds this program. It takes the
// password, and the registry's certificate and key, from the environment.
package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"time"
)

const oci = "application/vnd.oci.image."

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// tunnels is a listener whose connections come from the proxy.
type tunnels struct {
	net.Listener
	conns chan net.Conn
}

func (t tunnels) Accept() (net.Conn, error) { return <-t.conns, nil }

func main() {
	password := os.Getenv("PASSWORD")
	if password == "" {
		// This is the copy that was pulled.
		time.Sleep(time.Hour)
		return
	}
	listener := must(net.Listen("tcp", "127.0.0.1:3128"))
	inner := tunnels{listener, make(chan net.Conn)}
	pair := must(tls.X509KeyPair([]byte(os.Getenv("CERTIFICATE")), []byte(os.Getenv("KEY"))))
	go func() {
		log.Fatal(http.Serve(tls.NewListener(inner, &tls.Config{Certificates: []tls.Certificate{pair}}), registry()))
	}()
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		allowed := r.Header.Get("Proxy-Authorization") == "Basic "+base64.StdEncoding.EncodeToString([]byte("ada:"+password))
		fmt.Println(r.Method, r.Host, allowed)
		if !allowed || r.Method != http.MethodConnect {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			_, err = conn.Write([]byte("HTTP/1.1 200 OK\r\n\r\n"))
		}
		if err == nil {
			inner.conns <- conn
		}
	})))
}

func registry() http.HandlerFunc {
	digest := func(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
	describe := func(kind string, data []byte) string {
		return fmt.Sprintf(`{"mediaType":%q,"digest":%q,"size":%d}`, oci+kind, digest(data), len(data))
	}
	var files bytes.Buffer
	program, archive := must(os.ReadFile("/program")), tar.NewWriter(&files)
	must(0, archive.WriteHeader(&tar.Header{Name: "pulled", Mode: 0o755, Size: int64(len(program))}))
	must(archive.Write(program))
	must(0, archive.Close())
	layer := files.Bytes()
	config := fmt.Appendf(nil, `{"os":"linux","architecture":"amd64","config":{"Entrypoint":["/pulled"]},"rootfs":{"type":"layers","diff_ids":[%q]}}`, digest(layer))
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`,
		oci+"manifest.v1+json", describe("config.v1+json", config), describe("layer.v1.tar", layer))
	content := map[string][]byte{"v1": manifest, digest(manifest): manifest, digest(config): config, digest(layer): layer}
	return func(w http.ResponseWriter, r *http.Request) {
		data, ok := content[path.Base(r.URL.Path)]
		if !ok {
			http.NotFound(w, r)
			return
		}
		if path.Base(path.Dir(r.URL.Path)) == "manifests" {
			w.Header().Set("Content-Type", oci+"manifest.v1+json")
		}
		w.Header().Set("Docker-Content-Digest", digest(data))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}
