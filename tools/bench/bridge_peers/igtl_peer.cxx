// A peer that packs and unpacks with the OpenIGTLink reference library.
//
// Each input line is "TYPE NAME STAMP VALUES...". With a port, the messages go to that port of 127.0.0.1, and each
// message received is printed as "TYPE NAME STAMP ARRIVAL VALUES...". Without one, they go to standard output.
#include <chrono>
#include <iostream>
#include <sstream>
#include <thread>
#include <unistd.h>
#include <vector>

#include <igtlClientSocket.h>
#include <igtlPointMessage.h>
#include <igtlPolyDataMessage.h>
#include <igtlPositionMessage.h>
#include <igtlSensorMessage.h>
#include <igtlStringMessage.h>
#include <igtlTransformMessage.h>

static igtl::MessageBase::Pointer build_message(const std::string &type, std::istream &values) {
  if (type == "STRING") {
    std::string text;
    std::getline(values >> std::ws, text);
    auto message = igtl::StringMessage::New();
    message->SetString(text);
    return message.GetPointer();
  }
  std::vector<double> v;
  for (double value; values >> value;) v.push_back(value);
  if (type == "TRANSFORM") {  // three rows of four
    igtl::Matrix4x4 matrix;
    igtl::IdentityMatrix(matrix);
    for (int index = 0; index < 12; index++) matrix[index / 4][index % 4] = v.at(index);
    auto message = igtl::TransformMessage::New();
    message->SetMatrix(matrix);
    return message.GetPointer();
  }
  if (type == "POSITION") {
    auto message = igtl::PositionMessage::New();
    message->SetPosition(v.at(0), v.at(1), v.at(2));
    message->SetQuaternion(v.at(3), v.at(4), v.at(5), v.at(6));
    return message.GetPointer();
  }
  if (type == "POINT") {
    auto point = igtl::PointElement::New();
    point->SetPosition(v.at(0), v.at(1), v.at(2));
    auto message = igtl::PointMessage::New();
    message->AddPointElement(point);
    return message.GetPointer();
  }
  auto unit = igtl::Unit::New();  // SENSOR: the unit's prefix and code, and then the values
  unit->SetPrefix(v.at(0));
  unit->Append(v.at(1), 1);
  auto message = igtl::SensorMessage::New();
  message->SetLength(v.size() - 2);
  message->SetUnit(unit);
  message->SetValue(&v.at(2));
  return message.GetPointer();
}

template <class Message>
static typename Message::Pointer receive_body(igtl::ClientSocket *socket, igtl::MessageHeader *header) {
  auto message = Message::New();
  message->SetMessageHeader(header);
  message->AllocatePack();
  socket->Receive(message->GetPackBodyPointer(), message->GetPackBodySize());
  if (!(message->Unpack(1) & igtl::MessageHeader::UNPACK_BODY)) _exit(2);  // 1 checks the CRC
  return message;
}

static void print_messages(igtl::ClientSocket *socket) {
  auto header = igtl::MessageHeader::New();
  std::cout.precision(17);
  while (header->InitPack(), socket->Receive(header->GetPackPointer(), header->GetPackSize()) == header->GetPackSize()) {
    header->Unpack();
    std::string type = header->GetDeviceType();
    std::ostringstream values;
    values.precision(9);
    if (type == "TRANSFORM") {
      igtl::Matrix4x4 matrix;
      receive_body<igtl::TransformMessage>(socket, header)->GetMatrix(matrix);
      for (int index = 0; index < 12; index++) values << ' ' << matrix[index / 4][index % 4];
    } else if (type == "STRING") {
      values << ' ' << receive_body<igtl::StringMessage>(socket, header)->GetString();
    } else if (type == "SENSOR") {
      auto message = receive_body<igtl::SensorMessage>(socket, header);
      for (unsigned index = 0; index < message->GetLength(); index++) values << ' ' << message->GetValue(index);
    } else {  // the points of a POLYDATA's first line
      auto message = receive_body<igtl::PolyDataMessage>(socket, header);
      std::list<igtlUint32> line;
      message->GetLines()->GetCell(0, line);
      for (auto index : line) {
        igtlFloat32 point[3];
        message->GetPoints()->GetPoint(index, point);
        values << ' ' << point[0] << ' ' << point[1] << ' ' << point[2];
      }
    }
    std::chrono::duration<double> arrival = std::chrono::system_clock::now().time_since_epoch();
    auto stamp = igtl::TimeStamp::New();
    header->GetTimeStamp(stamp);
    std::cout << type << ' ' << header->GetDeviceName() << ' ' << stamp->GetTimeStamp() << ' ' << arrival.count()
              << values.str() << std::endl;
  }
  _exit(0);
}

int main(int argument_count, char **arguments) {
  auto socket = igtl::ClientSocket::New();
  if (argument_count > 1) {
    if (socket->ConnectToServer("127.0.0.1", atoi(arguments[1]))) return 1;
    std::thread(print_messages, socket.GetPointer()).detach();
  }
  std::cin.tie(nullptr);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string type, name;
    double stamp_s;
    words >> type >> name >> stamp_s;
    auto message = build_message(type, words);
    auto stamp = igtl::TimeStamp::New();
    stamp->SetTime(stamp_s);
    message->SetDeviceName(name.c_str());
    message->SetTimeStamp(stamp);
    message->Pack();
    if (argument_count > 1) socket->Send(message->GetPackPointer(), message->GetPackSize());
    else std::cout.write(static_cast<char *>(message->GetPackPointer()), message->GetPackSize()).flush();
  }
  _exit(0);
}
