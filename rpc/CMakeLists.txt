tk_library(rpc PUBLIC tk_proto PRIVATE gRPC::grpc++ OpenSSL::Crypto)
