package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	databaseUser = "temporal"
	// nobody runs PostgreSQL for a test that runs as root, which it refuses to be.
	nobody = 65534
)

// Postgres is a real PostgreSQL server. What it has committed survives a kill, though not a loss of power.
type Postgres struct {
	*Process
	port string
	// data is outside the test's folder, which only its owner may enter.
	data string
}

func startPostgres(ctx context.Context, logDir string) (_ *Postgres, err error) {
	initdb, initErr := Tool(ctx, "initdb")
	server, serverErr := Tool(ctx, "postgres")
	p := &Postgres{}
	if err := errors.Join(initErr, serverErr, reservePorts(ctx, &p.port)); err != nil {
		return nil, err
	}
	if p.data, err = os.MkdirTemp("", "gpu-recovery-postgres-"); err != nil {
		return nil, err
	}
	argv := []string{server, "-D", p.data, "-h", loopback, "-p", p.port}
	for _, setting := range []string{
		"unix_socket_directories=", "dynamic_shared_memory_type=mmap", "fsync=off", "full_page_writes=off", "wal_level=minimal", "max_wal_senders=0", "jit=off",
	} {
		argv = append(argv, "-c", setting)
	}
	p.Process = newProcess(logDir, "postgres", argv, nil, p.accepts)
	p.dir = p.data
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if os.Geteuid() == 0 {
		p.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := os.Chown(p.data, nobody, nobody); err != nil {
			return nil, err
		}
	}
	create := exec.CommandContext(ctx, initdb, "-D", p.data, "--username", databaseUser, "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8")
	create.Dir, create.SysProcAttr = p.data, &syscall.SysProcAttr{Credential: p.user}
	if out, err := create.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return p, p.Start(ctx)
}

// accepts reads the server's state where pg_ctl does.
func (p *Postgres) accepts(context.Context) error {
	text, err := os.ReadFile(filepath.Join(p.data, "postmaster.pid"))
	if words := strings.Fields(string(text)); err == nil && (len(words) == 0 || words[0] != strconv.Itoa(p.PID()) || words[len(words)-1] != "ready") {
		return fmt.Errorf("postmaster.pid has %q", words)
	}
	return err
}

// Revive starts a killed server. That fails for as long as a session of the old one lives.
func (p *Postgres) Revive(ctx context.Context) error {
	return Await(ctx, "PostgreSQL to start", p.Start)
}

func (p *Postgres) close() {
	// Unlike a kill, this frees its shared memory.
	if r := p.latest(); r.running() && r.cmd.Process.Signal(syscall.SIGQUIT) == nil {
		<-r.exited
	}
	_ = os.RemoveAll(p.data)
}

// makeSchemas gives Temporal empty databases, in place of any that it had.
func (p *Postgres) makeSchemas(ctx context.Context) error {
	tool, err := Tool(ctx, "temporal-sql-tool")
	if err != nil {
		return err
	}
	for _, database := range []string{"temporal", "visibility"} {
		for _, step := range [][]string{
			{"drop-database", "--force"}, {"create-database"}, {"setup-schema", "--version", "0.0"}, {"update-schema", "--schema-name", "postgresql/v12/" + database},
		} {
			args := append([]string{"--plugin", "postgres12", "--endpoint", loopback, "--port", p.port, "--user", databaseUser, "--database", database}, step...)
			if out, err := exec.CommandContext(ctx, tool, args...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s of %s: %w\n%s", step[0], database, err, out)
			}
		}
	}
	return nil
}
