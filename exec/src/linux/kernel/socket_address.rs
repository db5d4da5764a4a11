//! IP addresses in a caller's memory.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::call::{Caller, Failure, Handled};

const V4_BYTES: usize = size_of::<libc::sockaddr_in>();
const V6_BYTES: usize = size_of::<libc::sockaddr_in6>();

fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let (&[low, high, port_high, port_low], rest) = bytes.split_first_chunk()?;
    let port = u16::from_be_bytes([port_high, port_low]);
    match u16::from_ne_bytes([low, high]).into() {
        libc::AF_INET => Some((Ipv4Addr::from(*rest.first_chunk::<4>()?), port).into()),
        libc::AF_INET6 => Some((Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?), port).into()),
        _ => None,
    }
}

fn encode(address: SocketAddr) -> Vec<u8> {
    let (family, ip, len) = match address {
        SocketAddr::V4(it) => (libc::AF_INET, it.ip().octets().to_vec(), V4_BYTES),
        SocketAddr::V6(it) => (
            libc::AF_INET6,
            [&[0; 4][..], &it.ip().octets()].concat(),
            V6_BYTES,
        ),
    };
    let mut bytes = [
        &(family as u16).to_ne_bytes()[..],
        &address.port().to_be_bytes(),
        &ip,
    ]
    .concat();
    bytes.resize(len, 0);
    bytes
}

/// The address in the second and third arguments, as `bind` and `connect` have it.
pub fn given(caller: &Caller) -> Handled<SocketAddr> {
    let [_, address, len, ..] = caller.call.arguments;
    decode(&caller.read(address, (len as u32 as usize).min(V6_BYTES))?)
        .ok_or(Failure::Errno(libc::EAFNOSUPPORT))
}

/// The addresses that a `connect`, or one of the calls that send, names.
pub fn destinations(caller: &Caller) -> impl Iterator<Item = SocketAddr> {
    const MOST_MESSAGES: u64 = 1024;
    let [_, second, third, _, fifth, sixth] = caller.call.arguments;
    let of_message = |index| {
        caller
            .read_words::<2>(second.wrapping_add(index * size_of::<libc::mmsghdr>() as u64))
            .ok()
    };
    let named: Vec<[u64; 2]> = match caller.call.number {
        libc::SYS_connect => vec![[second, third]],
        libc::SYS_sendto => vec![[fifth, sixth]],
        libc::SYS_sendmsg => Vec::from_iter(of_message(0)),
        libc::SYS_sendmmsg => (0..u64::from(third as u32).min(MOST_MESSAGES))
            .map_while(of_message)
            .collect(),
        _ => Vec::new(),
    };
    let read = |[address, len]: [u64; 2]| {
        decode(
            &caller
                .read(address, (len as u32 as usize).min(V6_BYTES))
                .ok()?,
        )
    };
    named.into_iter().filter(|it| it[0] != 0).filter_map(read)
}

/// Returns an address through the second and third arguments, as `accept` and `getsockname` do.
pub fn give(caller: &Caller, address: SocketAddr) -> Handled<()> {
    let ([_, to, len, ..], bytes) = (caller.call.arguments, encode(address));
    if to == 0 && matches!(caller.call.number, libc::SYS_accept | libc::SYS_accept4) {
        return Ok(());
    }
    let room = caller.read_int(len)?.max(0) as usize;
    caller.write(to, &bytes[..room.min(bytes.len())])?;
    caller.write(len, &(bytes.len() as u32).to_ne_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_their_c_form() {
        for text in ["127.0.0.1:47592", "[::ffff:10.0.0.1]:1"] {
            let address = text.parse().unwrap();
            assert_eq!(decode(&encode(address)), Some(address));
        }
        assert_eq!(
            encode("1.2.3.4:258".parse().unwrap())[..8],
            [2, 0, 1, 2, 1, 2, 3, 4]
        );
        assert_eq!(decode(&[2, 0, 1, 2, 1]), None);
    }
}
