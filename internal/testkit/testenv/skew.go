package testenv

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Skew is a gRPC relay to Temporal, behind which a process's clock seems to be wrong.
// It moves every time that passes, those in JSON payloads too, so no clock has to be set.
type Skew struct {
	// Address stands in for the target's.
	Address string

	ahead   time.Duration
	refusal atomic.Pointer[refusal]
	server  *grpc.Server
	target  *grpc.ClientConn
}

type refusal struct {
	methods *regexp.Regexp
	err     error
}

// StartSkew relays from a free loopback port to target, for a process whose clock is that far ahead of Temporal's.
func StartSkew(target string, ahead time.Duration) (*Skew, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", local("0"))
	if err != nil {
		return nil, err
	}
	s := &Skew{Address: listener.Addr().String(), ahead: ahead}
	near, far := RelayCredentials(s.Address, target)
	retry := grpc.ConnectParams{MinConnectTimeout: time.Minute}
	retry.Backoff.BaseDelay, retry.Backoff.MaxDelay = time.Second/2, time.Second/2 // the relay must not lengthen an outage
	if s.target, err = grpc.NewClient(target, grpc.WithTransportCredentials(far), grpc.WithConnectParams(retry)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.server = grpc.NewServer(grpc.Creds(near), grpc.UnknownServiceHandler(s.relay),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}))
	go func() { _ = s.server.Serve(listener) }() // it ends with Stop
	return s, nil
}

// MakeUnavailable fails the methods whose names match, as an outage of one of Temporal's stores does.
func (s *Skew) MakeUnavailable(methods *regexp.Regexp) {
	s.Refuse(methods, status.Error(codes.Unavailable, "the store is down"))
}

// Refuse answers the methods whose names match with an error, in place of any earlier refusal.
func (s *Skew) Refuse(methods *regexp.Regexp, err error) { s.refusal.Store(&refusal{methods, err}) }

// Close ends the relay.
func (s *Skew) Close() {
	issuers.Delete(s.Address)
	s.server.Stop()
	_ = s.target.Close()
}

func (s *Skew) relay(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	if r := s.refusal.Load(); r != nil && r.methods.MatchString(name) {
		return r.err
	}
	request, response, err := messagesOf(name)
	if err != nil {
		return status.Error(codes.Unimplemented, err.Error())
	}
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	shift(request, s.ahead)
	headers, _ := metadata.FromIncomingContext(stream.Context())
	if err := s.target.Invoke(metadata.NewOutgoingContext(stream.Context(), headers), name, request, response); err != nil {
		return err
	}
	shift(response, -s.ahead)
	return stream.SendMsg(response)
}

// messagesOf makes an empty request and response for a method such as "/package.Service/Method".
func messagesOf(name string) (request, response proto.Message, _ error) {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
	if err != nil {
		return nil, nil, err
	}
	method := found.(protoreflect.MethodDescriptor)
	input, inputErr := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	output, outputErr := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, nil, err
	}
	return input.New().Interface(), output.New().Interface(), nil
}

// jsonTime leaves out the zero time, which means unset.
var jsonTime = regexp.MustCompile(`"2\d{3}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)"`)

func shift(message proto.Message, by time.Duration) {
	_ = protorange.Range(message.ProtoReflect(), func(path protopath.Values) error { // nothing here fails
		part, isMessage := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !isMessage {
			return nil
		}
		switch part := part.Interface().(type) {
		case *timestamppb.Timestamp:
			if part.GetSeconds() > 0 {
				moved := timestamppb.New(part.AsTime().Add(by))
				part.Seconds, part.Nanos = moved.GetSeconds(), moved.GetNanos()
			}
		case *commonpb.Payload:
			part.Data = jsonTime.ReplaceAllFunc(part.GetData(), func(text []byte) []byte {
				var at time.Time
				if at.UnmarshalJSON(text) == nil {
					text, _ = at.Add(by).MarshalJSON()
				}
				return text
			})
		}
		return nil
	})
}
