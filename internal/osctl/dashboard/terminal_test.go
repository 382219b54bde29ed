package dashboard_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/test/terminal"
)

func quit(t *testing.T, screen *terminal.Terminal) {
	t.Helper()
	screen.Type("q")
	if code := screen.Wait(); code != 0 {
		t.Errorf("exit code %d:\n%s", code, screen.Text())
	}
}

func TestShowsEveryNodeAndFollowsTheKeys(t *testing.T) {
	l := newLab(t, "e1", "e2", "e3")
	screen := l.dashboard(120, 36)
	screen.Await(`^lab +3 of 3 nodes ready +etcd: 3 of 3 voters healthy`,
		`^> e1 +ready +leader +25% +▂+ +50% +▄+ +3\.0M/s +█+ +120K/s +█+ +60%$`, `^  e2 +ready +voter +25% `, `^  e3 +ready +voter +25% `,
		`e1 ready +192\.0\.2\.11 +etcd +v1\.2\.3 +up \d`, `25% of 4 CPUs +1\.0G of 2\.0G +read 1\.0M write 2\.0M +in 100K out 20K`,
		`^ *▄{5,} +█{5,} +█{5,} +█{5,}\n *█{5,} +█{5,} +█{5,} +█{5,}\n─ Services`,
		`^etcd +healthy +7% +30M +2 restarts`, ` e1 +leader +healthy`, `database 3\.0M of 2\.0G, revision 77`, `DATA +60% of 10G, 4\.0G free`,
		`Log \[machined\] etcd kernel`, `^machined of e1$`)

	screen.Type(terminal.Down + terminal.Right)
	screen.Await(`^> e2 `, `e2 ready +192\.0\.2\.12`, `Log machined \[etcd\] kernel.*\netcd of e2\n\n`)
	e2 := l.nodes["e2"]
	e2.change(func() {
		e2.logs["etcd"] += "a new line\r\nand half of one"
		e2.status.Ready, e2.status.WaitingFor = false, []*machinev1.Wait{{Reason: "a quorum"}, {Reason: "the rest"}}
		e2.sample.Services[1].Healthy = false
	})
	screen.Await(`2 of 3 nodes ready`, `^> e2 +waiting .* a quorum$`, `^waiting for a quorum\nwaiting for the rest$`,
		`Services.*\netcd +unhealthy`, `^etcd of e2\na new line\nand half of one$`)
	screen.Type("kk" + terminal.Left + "h")
	screen.Await(`^> e3 `, `^kernel of e3$`)

	screen.Type("\t")
	screen.Await(`\Alab.*\n─ e3 ready.*\n─ Log`)
	screen.Type("\t")
	screen.Await(`\Alab.*\n─ e3 ready.*\n─ CPU`)
	screen.Type("\t")
	screen.Await(`^> e3 .*\n+q quit`)
	// Pasted text is not taken for keys.
	screen.Type("\x1b[200~quit\t\x1b[201~\tj")
	screen.Await(`^> e1 `, `─ CPU`, `^kernel of e1$`)
	quit(t, screen)
}

func TestScrollsAndWrapsALog(t *testing.T) {
	l := newLab(t, "e1")
	e1 := l.nodes["e1"]
	write := func(text string) { e1.change(func() { e1.logs["machined"] += text }) }
	for i := range 1500 {
		write(fmt.Sprintf("line %d\n", i))
	}
	screen := l.dashboard(60, 14)
	screen.Await(`^line 1499\nq quit`)
	screen.Type("\t" + terminal.PageUp)
	screen.Await(`\(paused\).*\nline 1480$`, `^line 1489\nq quit`)
	write(strings.Repeat("x", 60) + "wrapped\n")
	screen.Type(terminal.Home)
	screen.Await(`\(paused\).*\nline 500$`)
	screen.Type(terminal.PageDown)
	screen.Await(`\(paused\).*\nline 510$`)
	screen.Type(terminal.End)
	screen.Await(`Log \[machined\]`, `^line 1499\nx{60}\nwrapped\nq quit`)
	quit(t, screen)
}

func TestANodeThatIsDownHoldsUpNothing(t *testing.T) {
	l := newLab(t, "e1", "e2", "e3", "e4")
	e1, e2, e3, e4 := l.nodes["e1"], l.nodes["e2"], l.nodes["e3"], l.nodes["e4"]
	e1.change(func() { e1.hung = true })
	e2.stop()
	screen := l.dashboard(120, 36)
	screen.Await(`^> e1 +down +waiting for contact: no answer at 192\.0\.2\.11`, `^  e2 +down .*refused`, `^  e3 +ready +voter +25%`, `2 of 4 nodes ready`)

	screen.Type("jj")
	screen.Await(`^machined of e3$`)
	e3.change(func() { e3.hung = true })
	e4.change(func() { e4.sample.MemoryUsedBytes = 3 << 29 })
	// Its last lines stay, and its last figures do not pass for the present.
	screen.Await(`^> e3 +(silent +waiting for an answer|down)`, `last heard \d+s ago`, `^machined of e3$`, `^  e4 +ready .* 75% `,
		`^─ CPU.*\n\n`, `^─ Services.*as e4 sees it.*\n +e1 `)

	e1.change(func() { e1.hung = false })
	e2.start()
	e3.stop()
	e3.change(func() { e3.hung, e3.status.BootId, e3.logs["machined"] = false, "next", "machined of e3\nback again\n" })
	e3.start()
	screen.Await(`4 of 4 nodes ready`, `Log .*\nmachined of e3\nback again\n\n`)
	// Nor does a call that hangs hold up the exit.
	e3.change(func() { e3.hung = true })
	quit(t, screen)
}

func TestAMemberWithoutAQuorumVouchesForNoOther(t *testing.T) {
	l := newLab(t, "e1", "e2")
	e1 := l.nodes["e1"]
	e1.change(func() { e1.sample.Etcd.Healthy, e1.sample.Etcd.Members[0].Healthy = false, false })
	screen := l.dashboard(120, 36)
	screen.Await(`etcd: 2 of 2 voters healthy`, ` e1 +leader +unhealthy`, ` e2 +voter +unknown`)
	l.nodes["e2"].stop()
	screen.Await(`etcd: no quorum in sight`)
	quit(t, screen)
}

func TestAnOlderNodeHasHealthAndLogs(t *testing.T) {
	l := newLab(t, "e1")
	e1 := l.nodes["e1"]
	e1.stop()
	e1.change(func() { e1.old = true })
	e1.start()
	screen := l.dashboard(100, 30)
	screen.Await(`^> e1 +ready +voter +no figures: the node's release has none`, `^machined of e1$`)
	screen.Type(terminal.Right)
	screen.Await(`^etcd of e1$`)
	quit(t, screen)
}

func TestFitsEverySize(t *testing.T) {
	var names []string
	for i := range 15 {
		names = append(names, fmt.Sprintf("e%02d", i))
	}
	screen := newLab(t, names...).dashboard(80, 24)
	screen.Await(`15 of 15 nodes ready`, `^> e00 .* 60%$`, `─ Network`, `─ Services`, `^machined of e00$`, `^q quit.*\z`)
	screen.Type(terminal.Up)
	screen.Await(`^> e14 `)
	screen.Resize(40, 8)
	screen.Await(`^> e14 +ready`, `^machined of e14$`, `^q quit.*\z`)
	screen.Resize(12, 3)
	screen.Await(`\AToo small\nNeed 30x6\nq quits\z`)
	screen.Resize(200, 60)
	screen.Await(`^  e00 `, `^> e14 `, `─ Log.*─{150}$`, `^q quit.*\z`)
	quit(t, screen)
}

// attack has each kind of sequence that a terminal obeys, with 666 in it, and none that the dashboard has a use for.
const attack = "<\x1b]0;666\a\x1b]52;c;666\x1b\\\x1b[666m\x1bP666\x1b\\\u009b666n\u009d666\u009c\x1bc\a\b\x0e\x7f\r\u202e\u2066>"

var obeyed = regexp.MustCompile(`\x1b[\]\[P][0-9;c]*666|\x1bc|[\a\x08\x0e\x7f\r\x{80}-\x{9f}\x{202e}\x{2066}]`)

func TestTextFromANodeIsOnlyText(t *testing.T) {
	l := newLab(t, "e1", "e2")
	e1, e2 := l.nodes["e1"], l.nodes["e2"]
	e1.change(func() {
		s, figures := e1.status, e1.sample
		s.Name, s.Version, s.BootId, s.UpgradeFailure = "name"+attack, "version"+attack, attack, "failure"+attack
		s.Addresses, s.Roles, s.Notices = []string{"address" + attack}, []string{"role" + attack}, []string{"notice" + attack + "\nforged"}
		s.Ready, s.ConfigErrors, s.WaitingFor = false, []string{"fault" + attack}, []*machinev1.Wait{{Controller: attack, Reason: "reason" + attack}}
		figures.Problems = []string{"problem" + attack}
		figures.Volumes[0].Name, figures.Services[1].Name, figures.Etcd.Members[0].Name = "vol"+attack, "service"+attack, "member"+attack
		e1.logs["machined"] = strings.Repeat("log"+attack+"\x9b666n\xff\n", 3) + "open" + attack + "\x1b]0;"
	})
	e2.change(func() { e2.sample, e2.status.Version = nil, "refusal"+attack })
	screen := l.dashboard(200, 60)
	shown := func(words ...string) {
		for i := range words {
			words[i] += "<"
		}
		screen.Await(words...)
	}
	shown("version", "failure", "address", "role", "notice", "fault", "reason", "problem", "vol", "service", "member", "log", "open", "no figures: refusal")
	screen.Await(`^notice<.*> forged$`)
	screen.Type("\t")
	shown(`\Alab.*\n─ e1.*\n─ Log.*\nlog`)
	screen.Type(terminal.Right)
	shown("no such log: service")
	screen.Type("\t")
	shown(`\Alab.*\n─ e1.*\nwaiting for .*fault`, "member")
	quit(t, screen)
	if sent := screen.Received(); obeyed.MatchString(sent) || !utf8.ValidString(sent) {
		t.Errorf("the terminal was sent %q, or bytes that are no UTF-8", obeyed.FindAllString(sent, 10))
	}
}

func TestEveryWayOutRestoresTheTerminal(t *testing.T) {
	l := newLab(t, "e1")
	for _, signal := range []os.Signal{nil, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		screen := l.dashboard(80, 24)
		if screen.Await(`1 of 1 node ready`); signal == nil {
			screen.Type(terminal.ControlC)
		} else {
			screen.Signal(signal)
		}
		if code := screen.Wait(); code != 0 || strings.TrimSpace(screen.Text()) != "" {
			t.Errorf("after %v, the exit code is %d and the screen:\n%s", signal, code, screen.Text())
		}
	}
}

func TestDrawsWithoutUnicode(t *testing.T) {
	l := newLab(t, "e1")
	for _, locale := range []string{"C", "de_DE.ISO-8859-15"} {
		cmd := l.command()
		cmd.Env = append(cmd.Env, "LC_ALL="+locale)
		screen := terminal.Start(t, cmd, 100, 30)
		screen.Await(`^> e1 +ready +leader +25% +_+ +50% +\.+ +3\.0M/s +#+ `)
		quit(t, screen)
	}
}

func TestSaysWhyItCannotStart(t *testing.T) {
	l := newLab(t, "e1")
	piped := l.command()
	if out, _ := piped.CombinedOutput(); piped.ProcessState.ExitCode() != 1 || !regexp.MustCompile(`^[^\x1b]*needs a terminal.*osctl status -o json\n$`).Match(out) {
		t.Errorf("without a terminal: %s, %q", piped.ProcessState, out)
	}
	for _, c := range []struct {
		term, flag, want string
		code             int
	}{
		{"dumb", "-ne1", `cannot draw on a terminal of the type "dumb"; set TERM`, 1},
		{"", "-ne1", `cannot draw on a terminal of the type ""; set TERM`, 1},
		{"xterm", "--interval=0", `--interval is 0s; give from 100ms to 1h`, 2},
		{"xterm", "-ne9", `no node "e9"`, 2},
	} {
		cmd := l.command(c.flag)
		cmd.Env = append(cmd.Env, "TERM="+c.term)
		screen := terminal.Start(t, cmd, 200, 24)
		if screen.Await(c.want); screen.Wait() != c.code {
			t.Errorf("%s: the exit code is not %d", c.want, c.code)
		}
	}
}
